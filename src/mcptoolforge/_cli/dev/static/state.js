// What the page knows, built from the console's feed.

export const MOST_LINES = 2000;

/** The newest entries of a log, and whether it had more. */
export const newLines = () => ({ entries: [], isCut: false });

export const state = {
  server: { status: "starting", tools: [], resources: [], resourceTemplates: [], prompts: [] },
  // The console's own process does not answer.
  isLost: false,
  running: null,
  question: null,
  // Null until the running server has read its store.
  records: { waiting: null, audit: null },
  // The newest call of each tool, resource and prompt, by the key of its item.
  calls: new Map(),
  // Wire messages and the server's output, of calls and between them.
  log: newLines(),
};

export const status = () => (state.isLost ? "lost" : state.server.status);

// The same calls by number. A write may go on after its call, while another call runs.
const numbered = new Map();

export function apply(entry) {
  if (entry.kind === "server") state.server = entry;
  else if (entry.kind === "records") state.records = entry;
  else if (entry.kind === "running") state.running = entry.call;
  else if (entry.kind === "question") state.question = entry.question;
  else if (entry.kind === "call") begin(entry);
  else if (entry.kind === "gap") markGap(entry);
  else {
    if (entry.kind === "wire" || entry.kind === "output") keep(state.log, entry);
    if (numbered.has(entry.call)) extend(numbered.get(entry.call), entry);
  }
}

function begin(entry) {
  const call = { ...entry, wire: newLines(), logs: newLines(), steps: new Map(), changes: 0 };
  numbered.delete(state.calls.get(entry.item)?.call);
  numbered.set(entry.call, call);
  state.calls.set(entry.item, call);
}

/** The console forgot some lines before this page had read them. */
function markGap({ after }) {
  state.log.isCut = true;
  for (const call of numbered.values()) {
    if (!call.end || call.end.number > after) call.logs.isCut = call.wire.isCut = true;
  }
}

function extend(call, entry) {
  call.changes += 1;
  if (entry.kind === "wire") keep(call.wire, entry);
  else if (entry.kind === "output" || entry.kind === "log") keep(call.logs, entry);
  else if (entry.kind === "progress") call.progress = entry.params;
  else if (entry.kind === "end") call.end = entry;
  else if (entry.kind === "app") call.app = entry;
  else if (entry.kind === "late") call.late = entry;
  else if (call.steps.size < MOST_LINES || call.steps.has(entry.step.id)) {
    const began = call.steps.get(entry.step.id)?.began ?? entry.step.time;
    call.steps.set(entry.step.id, { ...entry.step, began });
  } else call.lacksSteps = true;
}

export function keep(lines, entry) {
  if (lines.entries.push(entry) > MOST_LINES) {
    lines.entries.shift();
    lines.isCut = true;
  }
}
