"""A rule from a contract, as one line of text."""

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.kinds import spelled_out


def rule_line(rule: JSON) -> str:
    words = [rule["rule"]]
    if rule["rule"] == "once":
        words.append(f"for each {' and '.join(rule['arguments']) or 'set of arguments'}")
    elif rule["rule"] == "budget":
        what = f"for {rule['argument']}" if "argument" in rule else "calls"
        per = rule["per"] if isinstance(rule["per"], str) else " and ".join(rule["per"])
        words.append(f"of {rule['limit']} {what} per {per}")
    elif rule["rule"] == "grant":
        words.append(f"of {rule['calls']} calls")
    elif rule["rule"] == "approval":
        words.append(f"by {rule['count']} of {_who(rule['by'])}")
    if "name" in rule:
        words.append(f"named {rule['name']}")
    if "within" in rule:
        words.append(f"within {spelled_out(rule['within'])}")
    if "escalate_to" in rule:
        words.append(f"and after {spelled_out(rule['escalate_after'])}")
        words.append(f"also by {_who(rule['escalate_to'])}")
    if "when" in rule:
        words.append(f"when {rule['when']}")
    if rule["source"] == "file":
        words.append("(from a file)")
    return " ".join(words)


def _who(who: str | JSON) -> str:
    if isinstance(who, str):
        return who
    words = {"function": "those named by", "people": "the people", "scopes": "the scopes"}
    return " or ".join(f"{words.get(key, key)} ({text})" for key, text in who.items())
