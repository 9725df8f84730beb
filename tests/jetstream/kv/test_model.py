"""Any sequence of calls does to a bucket what it does to a dict, whether or not the game waits between."""

import itertools

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from natsgame import BucketConfig, ErrorCode, NatsError

KEYS = ["a", "b", "p.a", "p.b"]
NAME_A_REVISION = ["update", "delete_at", "get_at"]
VERBS = ["put", "create", "modify", "delete", "purge", "get", "keys", "history", *NAME_A_REVISION]

# A verb, a value, and how far the revision that it names is behind the key's.
steps = st.tuples(st.sampled_from(VERBS), st.binary(max_size=4), st.sampled_from([0, 0, 0, 1, 2]))
runs = st.tuples(st.sampled_from(KEYS), st.lists(steps, min_size=1, max_size=8))


class Model:
    """The kept revisions of each key, as pairs of a revision and a value, which is None for a deletion."""

    def __init__(self, depth):
        self.kept = {key: [] for key in KEYS}
        self.depth = depth
        self.last_revision = 0

    def latest(self, key):
        return self.kept[key][-1] if self.kept[key] else (0, None)

    def values(self):
        return {key: self.latest(key) for key in KEYS if self.latest(key)[1] is not None}

    def write(self, key, value):
        self.last_revision += 1
        self.kept[key] = [*self.kept[key], (self.last_revision, value)][-self.depth :]
        return self.last_revision

    def remove(self, key):
        self.write(key, None)

    def expect(self, verb, key, value, revision):
        current_revision, current = self.latest(key)
        match verb:
            case "create" if current is not None:
                return ErrorCode.CONFLICT
            case "update" | "delete_at" if revision != current_revision:
                return ErrorCode.CONFLICT
            case "put" | "create" | "update":
                return self.write(key, value)
            case "modify":
                changed = (current or b"") + value
                return self.write(key, changed), changed
            case "purge":
                self.kept[key] = []
                return self.remove(key)
            case "delete" | "delete_at":
                return self.remove(key)
            case "get" | "get_at":
                revision = current_revision if verb == "get" else revision
                found = dict(self.kept[key]).get(revision)
                return ErrorCode.KEY_NOT_FOUND if found is None else (revision, found)
            case "keys":
                return sorted(self.values())
            case "history":
                return self.kept[key]


def call(bucket, verb, key, value, revision):
    return {
        "put": lambda: bucket.put(key, value),
        "create": lambda: bucket.create(key, value),
        "update": lambda: bucket.update(key, value, revision=revision),
        "modify": lambda: bucket.modify(key, lambda entry: (entry.data if entry else b"") + value),
        "delete": lambda: bucket.delete(key),
        "delete_at": lambda: bucket.delete(key, revision=revision),
        "purge": lambda: bucket.purge(key),
        "get": lambda: bucket.get(key),
        "get_at": lambda: bucket.get(key, revision=revision),
        "keys": lambda: bucket.keys(),
        "history": lambda: bucket.history(key),
    }[verb]()


def plain(value):
    if isinstance(value, list):
        return [plain(each) for each in value]
    return (value.revision, None if value.deleted else value.data) if hasattr(value, "revision") else value


def without_revisions(value):
    if isinstance(value, list):
        return [without_revisions(each) for each in value]
    return value[1] if isinstance(value, tuple) else "a revision" if isinstance(value, int) else value


def outcome(nats, operation):
    try:
        return plain(nats.wait(operation))
    except NatsError as error:
        return error.code


@pytest.mark.parametrize("keys_overlap", [False, True])
def test_a_bucket_and_its_view_agree_with_the_model(nats, js, keys_overlap):
    """Writes to different keys may land in any order, so when they overlap the revisions are left out."""
    names = (f"B{n}" for n in itertools.count())
    comparable = without_revisions if keys_overlap else list

    # Shrinking is left out, since each try costs a bucket and may cost a timeout.
    @settings(max_examples=25, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
    @given(
        st.sampled_from([1, 3]), st.sampled_from(["memory", "file"]), st.lists(runs, min_size=5, max_size=12)
    )
    def check(depth, storage, script):
        name, model = next(names), Model(depth)
        js.kv.create_bucket(BucketConfig(name=name, history=depth, storage=storage))
        bucket = js.kv.bucket(name)
        view = bucket.view()
        operations, expected = [], []
        for key, run in script:
            for verb, value, behind in run:
                if not (keys_overlap and verb in NAME_A_REVISION):
                    revision = max(model.latest(key)[0] - behind, 0 if verb == "update" else 1)
                    operations.append(call(bucket, verb, key, value, revision))
                    expected.append(model.expect(verb, key, value, revision))
            if not keys_overlap:
                nats.run(lambda: all(each.done for each in operations))
        assert comparable([outcome(nats, each) for each in operations]) == comparable(expected)
        values = comparable([model.values().get(key) for key in KEYS])
        assert nats.run(lambda: comparable([plain(view.get(key)) for key in KEYS]) == values, 5)
        view.cancel()
        js.kv.delete_bucket(name)

    check()
