"""For any schema and value, and after any edits, the form, the raw JSON and the wire agree."""

import itertools
import json

import pytest
from console.harness import Number, exact_json
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

DECIMAL = {"anyOf": [{"type": "number"}, {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"}]}
AWKWARD = ["", " ", "1", "null", "a\nb", "a\r\nb", '"q"', "\\", "é😀", "(left out)", "x 1.10"]
DIGITS = ["0", "-0", "7", "19.90", "1E+2", "99999999999999.99", "9007199254740993", "1e-400"]

names = st.sampled_from(["a", "b", "c", "two words", "__proto__", "constructor"])
texts = st.sampled_from(AWKWARD) | st.text("ab", max_size=3)
numbers = st.sampled_from(DIGITS).map(Number)
any_json = st.recursive(
    st.none() | st.booleans() | texts | numbers,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=3,
)


@st.composite
def objects(draw, inner, fewest=1):
    properties = draw(st.dictionaries(names, inner, min_size=fewest, max_size=5))
    required = [name for name in properties if draw(st.booleans())]
    return {"type": "object", "properties": properties, "required": required}


plain = st.sampled_from(["string", "integer", "number", "boolean", "null", ["string", "null"]])
choices = st.lists(texts, min_size=1, max_size=3, unique=True).map(lambda each: {"enum": each})
schemas = st.recursive(
    st.one_of(
        plain.map(lambda name: {"type": name}),
        choices,
        choices.map(lambda items: {"type": "array", "items": items, "default": items["enum"]}),
        st.sampled_from([{}, DECIMAL, {"type": "string", "default": "x"}, {"$ref": "#"}]),
    ),
    lambda inner: st.one_of(
        inner.map(lambda items: {"type": "array", "items": items}),
        objects(inner),
        st.lists(inner | objects(inner), min_size=2, max_size=3).map(lambda all: {"anyOf": all}),
    ),
    max_leaves=5,
)


def values(schema):
    """Mostly a value that fits, and sometimes any other."""
    fitting = fitting_values(schema)
    return st.integers(0, 5).flatmap(lambda roll: any_json if roll == 5 else fitting)


def fitting_values(schema):
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if "anyOf" in schema:
        return st.one_of(map(fitting_values, schema["anyOf"]))
    if "items" in schema:
        return st.lists(values(schema["items"]), max_size=3)
    if "properties" in schema:
        fields = {name: values(each) for name, each in schema["properties"].items()}
        return st.fixed_dictionaries({}, optional={"stray": any_json} | fields)
    kinds = {"string": texts, "integer": numbers, "number": numbers, "boolean": st.booleans()}
    return kinds.get(str(schema.get("type")), any_json)


def written(value):
    if isinstance(value, Number):
        return value.digits
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    if isinstance(value, dict):
        members = (f"{json.dumps(name)}: {written(each)}" for name, each in value.items())
        return f"{{{', '.join(members)}}}"
    return json.dumps(value)


# What a person sees in the form, as JSON. It reads the page, and uses none of the page's code.
READ_FORM = """() => {
    const all = (node, selector) => [...node.querySelectorAll(`:scope > ${selector}`)];
    const isJson = (text) => { try { JSON.parse(text); return true } catch { return false } };
    const label = (text) => (isJson(text) ? text : JSON.stringify(text));
    const list = (items) => `[${items.filter((item) => item !== undefined)}]`;

    function fields(node) {
        const members = all(node, ".field").flatMap((row) => {
            const state = all(row, ".caption > .state")[0].textContent;
            const shown = control(all(row, ".control > *")[0]);
            const isBlank = [undefined, "[]", "{}"].includes(shown);
            if (state === "left out" && isBlank) return [];
            if (state === "left out" || (state === "empty") !== /^(""|\\[]|{})$/.test(shown)) {
                throw new Error(`${shown} is called "${state}"`);
            }
            return `${JSON.stringify(all(row, ".caption > label")[0].textContent)}: ${shown}`;
        });
        return `{${members}}`;
    }

    function control(node) {
        if (node.matches("select")) {
            return node.selectedIndex ? label(node.selectedOptions[0].textContent) : undefined;
        }
        if (node.matches(".input")) {
            const [area, note] = node.children;
            const looksLeftOut = getComputedStyle(area).borderTopStyle === "dashed";
            if (looksLeftOut && !area.value.trim()) return undefined;
            if (area.matches(".decimal")) return JSON.stringify(`decimal ${area.value.trim()}`);
            return area.matches(".text") || !note.hidden ? JSON.stringify(area.value) : area.value;
        }
        if (node.matches(".union")) {
            if (node.firstChild.selectedOptions[0].text.startsWith("null")) return "null";
            return all(node, ".control > *").map(control)[0];
        }
        if (node.matches(".ticks")) {
            return list(all(node, ":has(:checked)").map((tick) => label(tick.textContent)));
        }
        if (node.matches(".list")) return list(all(node, ".item > :first-child").map(control));
        return all(node, ".fields").map(fields)[0];
    }

    return fields(document.querySelector("fieldset > .fields"));
}"""

EDIT = """([place, option, text]) => {
    const controls = [...document.querySelectorAll("fieldset :is(textarea, select, input, button)")]
        .filter((each) => each.checkVisibility());
    const control = controls[place % controls.length];
    if (control.matches("textarea")) {
        control.value = text;
        control.dispatchEvent(new Event("input"));
    } else if (control.matches("select")) {
        control.selectedIndex = option % control.length;
        control.dispatchEvent(new Event("change"));
    } else control.click();
}"""
edits = st.tuples(st.integers(0, 99), st.integers(0, 9), texts | any_json.map(written))


def agrees(shown, raw):
    """A decimal shows its digits, which may be sent as a number or as text."""
    if isinstance(shown, str) and shown.startswith("decimal "):
        return raw in (Number(shown[8:]), shown[8:])
    if isinstance(shown, dict) and isinstance(raw, dict):
        return shown.keys() == raw.keys() and all(agrees(shown[key], raw[key]) for key in raw)
    if isinstance(shown, list) and isinstance(raw, list):
        return len(shown) == len(raw) and all(map(agrees, shown, raw))
    return shown == raw


@pytest.mark.timeout(300)
def test_the_form_the_raw_json_and_the_wire_agree(person, showcase):
    page, tools = person.page, (f"made_{number}" for number in itertools.count())

    def check_form():
        shown, raw = exact_json(page.evaluate(READ_FORM)), exact_json(person.raw.input_value())
        assert agrees(shown, raw), (shown, raw)
        return raw

    @settings(
        max_examples=25,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(objects(schemas, fewest=3), st.data())
    def check(schema, data):
        name = showcase.call("define", name=next(tools), schema=schema)
        page.evaluate("name => location.hash = `tools/${name}`", name)
        expect(page.locator("article h2")).to_have_text(name)
        value = data.draw(fitting_values(schema))
        person.raw.fill(written(value))
        assert check_form() == value
        for edit in data.draw(st.lists(edits, min_size=4, max_size=8)):
            page.evaluate(EDIT, edit)
            value = check_form()
        assert person.sends() == value
        # As after a look at something else: the form is built again from the raw JSON.
        person.raw.dispatch_event("input")
        assert check_form() == value

    check()
