// The events of one session or of all, a page at a time, so the document stays small.

const PAGE_SIZE = 100;

function listedEvents() {
  const all = sessionById.get(byId("stream").value)?.events ?? events;
  return byId("bookkeeping").checked ? all : all.filter((event) => !isBookkeeping(event));
}

function drawPager(pager, page, total) {
  const last = Math.max(0, Math.ceil(total / PAGE_SIZE) - 1);
  const turn = (label, to) => {
    const go = () => {
      drawTranscript(to);
      goTo(byId("transcript"));
      // The button was drawn anew. Its successor takes the focus, for the next press.
      document.querySelector(`.pager [name=${label}]:enabled`)?.focus({ preventScroll: true });
    };
    return button(label, go, { name: label, disabled: to === page || to < 0 || to > last });
  };
  const range = `${number(page * PAGE_SIZE + 1)} to ${number(Math.min(total, (page + 1) * PAGE_SIZE))}`;
  pager.hidden = last === 0;
  fill(
    pager,
    turn("First", 0),
    turn("Previous", page - 1),
    quiet(`${range} of ${counted(total, "event")}`),
    turn("Next", page + 1),
    turn("Last", last),
  );
}

function drawTranscript(page = 0, target = null) {
  const listed = listedEvents();
  const withSession = byId("stream").value === "";
  const cards = listed
    .slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE)
    .map((event) => eventCard(event, { whole: event === target, withSession }));
  byId("absent").hidden = true;
  fill(
    byId("event-list"),
    cards.length ? cards : emptyNote("There are only bookkeeping events here."),
  );
  for (const pager of document.querySelectorAll(".pager")) drawPager(pager, page, listed.length);
}

function showAbsence(what) {
  fill(byId("absent"), `${what} is not in this report.`).hidden = false;
  goTo(byId("absent"), "center");
}

function showEvent(position) {
  const event = eventAt.get(Number(position));
  if (!event) return showAbsence(`Event #${position}`);
  byId("stream").value = event.session?.id ?? "";
  if (isBookkeeping(event)) byId("bookkeeping").checked = true;
  drawTranscript(Math.floor(listedEvents().indexOf(event) / PAGE_SIZE), event);
  const card = document.querySelector(`.event[data-position="${event.position}"]`);
  card.setAttribute("aria-current", "true");
  goTo(card, card.offsetHeight < innerHeight / 2 ? "center" : "start");
}

function showSession(id) {
  if (!sessionById.has(id)) return showAbsence(`Session ${id}`);
  byId("stream").value = id;
  drawTranscript();
  goTo(byId("transcript"));
}

function setUpTranscript() {
  const options = sessionTree.map((session) => {
    const option = html("option", {}, "\u2003".repeat(session.depth), oneLine(session.label, 40));
    return Object.assign(option, { value: session.id });
  });
  fill(byId("stream"), html("option", { value: "" }, "everything"), options);
  byId("stream").value = sessionById.has(contents.subject) ? contents.subject : "";
  byId("stream").addEventListener("change", () => drawTranscript());
  byId("bookkeeping").addEventListener("change", () => drawTranscript());
  drawTranscript();
}
