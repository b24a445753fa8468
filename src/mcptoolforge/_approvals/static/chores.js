// The inbox's other pages: writes whose outcome is unknown, and grants.

import { answerBox } from "./answer.js";
import { count, fill, h, newId } from "./dom.js";
import { blank } from "./lists.js";
import { argumentsView, questionView } from "./preview.js";
import { steadyList } from "./queue.js";
import { part, rewrite, standingBadge, standingView } from "./request.js";
import { draftOf, get, keepDraft, post } from "./session.js";
import { exactTime, phrase, prose, timeLeft } from "./text.js";

/**
 * A page of things that are each dealt with once. One that has left the server's list stays on
 * the page, with an `ending` that says what became of it.
 */
function chorePage({ path, field, intro, nothing, elsewhere, choices, bodyOf, describe }) {
  function choreView({ id, steadily }) {
    let chore;
    const heading = h("div.title");
    const byline = h("p.byline");
    const drawBody = (question, preview, text, error) => [
      question && questionView({ question, preview }),
      argumentsView(text, !preview?.columns && !preview?.diff),
      error && h("p.warning", {}, "Its error: ", prose(error)),
    ];
    const body = part("div.asked", drawBody);
    const ending = part("div.ending", (words) => words && standingView(words));
    const hint = h("p.about");
    const about = newId();
    async function send(choice, note) {
      const reply = await post(`${path}/${encodeURIComponent(id)}`, bodyOf(choice, note || null));
      list.show([{ ...chore, ending: reply.standing ?? choices[choice].ending }]);
    }
    const box = answerBox({
      choices,
      send,
      steadily,
      about,
      keepDraft: (text) => keepDraft(id, text),
    });
    box.setNote(draftOf(id));
    const node = h(
      "div.slip",
      { tabindex: -1, role: "group", "aria-labelledby": about },
      h("div", { id: about }, heading, byline),
      body.node,
      ending.node,
      hint,
      box.node,
    );
    function update(newest) {
      chore = newest;
      const { standing, line, refusal, takesNote } = describe(chore);
      const tool = h("strong.code", {}, phrase(chore.tool));
      rewrite(heading, tool, chore.ending ? standingBadge(chore.ending) : standing);
      rewrite(byline, h("strong", {}, phrase(chore.caller)), line);
      body.show(chore.question, chore.preview, chore.arguments_text, chore.error);
      ending.show(chore.ending);
      rewrite(hint, !chore.ending && refusal);
      box.offer({ offered: chore.ending || refusal ? [] : Object.keys(choices), takesNote });
    }
    return { node, update, box };
  }

  const list = steadyList(choreView);
  const node = h("section");
  const filled = [h("p.about", {}, intro), list.node];
  return {
    node,
    async refresh() {
      const listed = (await get(path))[field];
      const ids = new Set(listed.map(({ id }) => id));
      const left = list.items().filter(({ id }) => !ids.has(id));
      list.show([...listed, ...left.map((chore) => ({ ending: elsewhere, ...chore }))]);
      fill(node, list.items().length ? filled : nothing);
    },
  };
}

export const unknownPage = () =>
  chorePage({
    path: "unknown",
    field: "writes",
    intro:
      "These writes began, and nobody knows whether they took effect. Look in the system that " +
      "they change, and record what you find. That runs nothing.",
    nothing: blank(
      "Nothing to settle",
      "A write that may or may not have taken effect will show here.",
    ),
    elsewhere: { label: "No longer needs settling", tone: "plain" },
    choices: {
      no: { label: "It did not happen" },
      yes: { label: "It happened" },
    },
    bodyOf: (choice, note) => ({ happened: choice === "yes", note }),
    describe: (write) => ({
      standing: standingBadge(write.standing),
      line: [" ran it at ", exactTime(write.at), ". Its id is ", h("span.code", {}, write.id)],
      refusal: !write.can_settle && "Somebody else must settle this one.",
    }),
  });

/** A grant that makes a destination known has no number of calls. */
function whatIsLeft({ calls_left: calls, covers }) {
  if (calls === null) return ` has allowed ${covers}`;
  return ` has ${count(calls, "call")} left${covers ? `, for ${covers}` : ""}`;
}

export const grantsPage = () =>
  chorePage({
    path: "grants",
    field: "grants",
    intro: "A grant lets one person make some calls, or reach a destination, without being asked.",
    nothing: blank("No grants", "A grant lets a person's next calls run without a question."),
    elsewhere: { label: "Ended", tone: "plain" },
    choices: {
      revoke: { label: "Revoke", tone: "danger", ending: { label: "Revoked", tone: "plain" } },
    },
    bodyOf: (decision) => ({ decision }),
    describe: (grant) => ({
      standing: timeLeft(grant.expires_at),
      line: grant.ending ? null : whatIsLeft(grant),
      takesNote: false,
    }),
  });
