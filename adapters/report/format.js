// Numbers, times and amounts as text. They read the same in every locale and time zone.

const WHOLE = new Intl.NumberFormat("en-US");
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });
const CURRENCY = { style: "currency", currency: "USD" };
const CENTS = new Intl.NumberFormat("en-US", CURRENCY);
const FRACTIONS = new Intl.NumberFormat("en-US", { ...CURRENCY, minimumFractionDigits: 4 });

const number = (value) => WHOLE.format(value);
const compact = (value) => COMPACT.format(value);
const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;
const words = (name) => String(name).replaceAll("_", " ");

function dollars(value) {
  if (value > 0 && value < 0.0001) return "<$0.0001";
  return (value === 0 || value >= 1 ? CENTS : FRACTIONS).format(value);
}

/** "2026-01-31 14:05:09", in UTC. */
function moment(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime())
    ? "time unknown"
    : date.toISOString().slice(0, 19).replace("T", " ");
}

function oneLine(text, limit) {
  const line = [
    ...String(text)
      .slice(0, limit * 8)
      .replace(/[ \t\r\n]+/g, " ")
      .trim(),
  ];
  return line.length <= limit ? line.join("") : `${line.slice(0, limit - 1).join("")}…`;
}

/** The sum of the calls' tokens or cost. One that leaves unknown calls out is a lower bound. */
function amount(calls, field) {
  const known = calls.filter((call) => call[field] !== null);
  if (!known.length) return calls.length ? "unknown" : "none";
  const sum = known.reduce((total, call) => total + call[field], 0);
  const text = (field === "cost" ? dollars : number)(sum);
  if (known.length === calls.length) return text;
  return sum ? `≥ ${text}` : "unknown";
}
