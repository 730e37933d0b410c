// Amounts and names as text.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

const RESOURCE_TITLES = new Map([
  ["rust-heap", "Rust heap"],
  ["python-objects", "Python objects"],
  ["storages", "Tensor memory"],
  ["processes", "Child processes"],
  ["child-memory", "Child process memory"],
  ["c-heap", "C heap"],
  ["resident", "Resident memory"],
  ["shared-memory", "Shared memory"],
  ["mapped", "Mapped memory"],
  ["device", "Device memory"],
  ["device-reserved", "Reserved device memory"],
  ["pinned", "Pinned memory"],
  ["pinned-reserved", "Reserved pinned memory"],
  ["threads", "Threads"],
  ["descriptors", "Descriptors"],
  ["streams", "Streams"],
  ["events", "Events"],
]);

/** @param {string} resource */
function resourceTitle(resource) {
  return RESOURCE_TITLES.get(resource) ?? resource;
}

/** Whole from 100 on, and to three digits below. @param {number} number */
function numeral(number) {
  const isWhole = Math.abs(number) >= 100;
  return (isWhole ? Math.round(number) : Number(number.toPrecision(3)))
    .toLocaleString("en-US", { maximumFractionDigits: 9 });
}

/** @param {number} number @param {string} noun */
function counted(number, noun) {
  const digits = numeral(number);
  return `${digits} ${noun}${digits === "1" ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

/** The index of the largest unit that `bytes` fills. @param {number} bytes */
function byteUnitOf(bytes) {
  const power = Math.floor(Math.log2(Math.max(1, Math.abs(bytes))) / 10);
  return Math.min(power, BYTE_UNITS.length - 1);
}

/** @param {number} bytes */
function size(bytes) {
  const power = byteUnitOf(bytes);
  return `${numeral(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** @param {number} number @param {Unit} unit */
function amount(number, unit) {
  return unit === "bytes" ? size(number) : numeral(number);
}

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${numeral(seconds)} s` : `${Math.round(seconds / 60)} min`;
}

/** @param {number} number */
function hexadecimal(number) {
  return `0x${number.toString(16)}`;
}

/** A long name loses its type arguments, as its end says the most. @param {string} name */
function briefFunction(name) {
  if (name.length <= 72) return name;
  let brief = "";
  let depth = 0;
  for (const [token] of name.matchAll(/->|[^]/g)) {
    if (depth > 0) {
      depth += +(token === "<") - +(token === ">");
    } else if (token === "<" && /[\w:]/.test(brief.slice(-1))) {
      brief += "<…>";
      depth = 1;
    } else {
      brief += token;
    }
  }
  return depth === 0 ? brief : name;
}

/** @param {string} file */
function briefFile(file) {
  const parts = file.split("/");
  return file.length > 56 && parts.length > 4 ? `…/${parts.slice(-3).join("/")}` : file;
}
