// What the page knows, folded from the console's feed.

const MOST_LINES = 2000;

export const state = {
  server: { status: "starting", tools: [], resources: [], resourceTemplates: [], prompts: [] },
  running: null,
  question: null,
  records: { approvals: [], audit: [] },
  // The newest call of each tool, resource and prompt, by the key of its item.
  calls: new Map(),
  // Wire messages and the server's output, of calls and between them.
  log: [],
};

let newest = null;

export function apply(entry) {
  if (entry.kind === "server") state.server = entry;
  else if (entry.kind === "records") state.records = entry;
  else if (entry.kind === "running") state.running = entry.call;
  else if (entry.kind === "question") state.question = entry.question;
  else if (entry.kind === "call") {
    newest = { ...entry, wire: [], logs: [], steps: new Map(), changes: 0 };
    state.calls.set(entry.item, newest);
  } else {
    if (entry.kind === "wire" || entry.kind === "output") keep(state.log, entry);
    if (newest && entry.call === newest.call) extend(newest, entry);
  }
}

function extend(call, entry) {
  call.changes += 1;
  if (entry.kind === "wire") keep(call.wire, entry);
  else if (entry.kind === "output" || entry.kind === "log") keep(call.logs, entry);
  else if (entry.kind === "progress") call.progress = entry.params;
  else if (entry.kind === "end") call.end = entry;
  else if (call.steps.size < MOST_LINES || call.steps.has(entry.step.id)) {
    const began = call.steps.get(entry.step.id)?.began ?? entry.step.time;
    call.steps.set(entry.step.id, { ...entry.step, began });
  }
}

function keep(lines, entry) {
  if (lines.push(entry) > MOST_LINES) lines.shift();
}
