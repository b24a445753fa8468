"""For the harnesses of files that people write. Random bytes would seldom get past the syntax."""

import copy

_TEXTS = ("", " ", "a", "*", "[", "1d", "1e999", "NaN", "\0", "é\u202e", "${", "${env:\0}", "~a")
_NUMBERS = (0, -1, 1.5, 10**400, 1e308)
ODD_VALUES = (*_TEXTS, *_NUMBERS, None, True, [], [[]], [1], ["a"], {}, {"a": 1}, {"": {}})


def mutated(document, data):
    """A copy in which each three bytes have removed, moved or replaced one value."""
    document = copy.deepcopy(document)
    for where, how, what in zip(data[0:18:3], data[1::3], data[2::3], strict=False):
        places = list(_places(document))
        if not places:
            break
        holder, key = places[where % len(places)]
        other_holder, other_key = places[what % len(places)]
        if how % 5 == 0:
            del holder[key]
        elif how % 5 == 1:
            holder[key] = copy.deepcopy(other_holder[other_key])
        elif how % 5 == 2 and isinstance(holder, dict):
            holder[str(other_key)] = holder.pop(key)
        else:
            holder[key] = copy.deepcopy(ODD_VALUES[what % len(ODD_VALUES)])
    return document


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def spliced(sample, data):
    """`sample` with the rest of `data` in place of a part that its first two bytes choose."""
    if len(data) < 2:
        return sample
    start = data[0] * len(sample) // 256
    return sample[:start] + data[2:] + sample[start + data[1] % 16 :]


def spelled(pieces, data):
    """Text in which each byte stands for a whole token."""
    return "".join(pieces[byte % len(pieces)] for byte in data)
