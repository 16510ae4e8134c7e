"""What the host and the kernel agree on: files, greetings, requests and limits."""

MODULE = __package__
CONNECTION_FILE = "kernel.json"
HOST_SOCKET = "host"
READY = "kernel.ready"
QUIET = "kernel.quiet"
MAX_REQUEST_BYTES = 8_000_000
MAX_ATTACHED_BYTES = 1_000_000_000
# Holds the command of a process that is started to run one.
COMMAND_VARIABLE = "REFOLD_COMMAND"
# Holds, as JSON, the folder of fallback commands, then where the project's environment may be.
ENVIRONMENTS_VARIABLE = "REFOLD_ENVIRONMENTS"
# Holds the megabytes and the processes that a kernel or a command may use; 0 is no limit.
LIMITS_VARIABLE = "REFOLD_LIMITS"

# What the host tells a supervisor, and the line that says an interrupt was carried out.
INTERRUPT = b"i"
KILL = b"k"
INTERRUPTED = "interrupted"
# Starts a line that says what a supervisor ended, and at which limit.
OVER_LIMIT = "over limit: "

# What a descriptor is for that a kernel hands to the host.
OUTPUT, RESTORE, SMALL_SNAPSHOT, LARGE_SNAPSHOT = b"o", b"r", b"s", b"l"

# A snapshot travels as frames: one of these bytes, a length, and that many bytes.
FRAME = "!cI"
NEW_CHUNK, KNOWN_CHUNK, SUMMARY = b"n", b"k", b"s"
MAX_CHUNK_BYTES = 1 << 20
MAX_SNAPSHOT_BYTES = 4 << 30

MAX_IMAGES = 8
MAX_IMAGE_BYTES = 3_500_000

# A fixed seed makes a set of strings print in the same order when its cell is run again.
HASH_SEED = "20483917"
