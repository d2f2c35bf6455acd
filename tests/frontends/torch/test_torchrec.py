"""Modules that take and give TorchRec's jagged tensors."""

import pytest

import saturant as st
from tests.frontends.torch.checking import Function, assert_same, check, devices, torch

pytestmark = pytest.mark.slow

KEYS = ["clicks", "views", "tags"]


@pytest.fixture(scope="module")
def torchrec():
    return pytest.importorskip("torchrec")


@pytest.fixture
def keyed(torchrec):
    def make(batch, longest=5, weighted=False, keys=KEYS):
        torch.manual_seed(batch)
        lengths = torch.randint(longest + 1, (len(keys) * batch,), dtype=torch.int32)
        ids = torch.randint(50, (int(lengths.sum()),))
        weights = torch.rand(len(ids)) if weighted else None
        return torchrec.KeyedJaggedTensor(keys, ids, weights, lengths)

    return make


def bags(torchrec, weighted=False):
    pooling = torchrec.PoolingType.SUM if weighted else torchrec.PoolingType.MEAN
    tables = [
        torchrec.EmbeddingBagConfig(50, 8, "goods", feature_names=["views", "clicks"]),
        torchrec.EmbeddingBagConfig(60, 20, "tags", feature_names=["tags"], pooling=pooling),
    ]
    return torchrec.EmbeddingBagCollection(tables, weighted)


def assert_pooled(program, module, features):
    with torch.no_grad():
        assert_same(program(features).to_dict(), module(features).to_dict())


@pytest.mark.parametrize("weighted", [False, True])
def test_an_embedding_bag_collection(torchrec, keyed, weighted, tmp_path):
    module = bags(torchrec, weighted)
    program = st.compile(module, (keyed(4, 5, weighted),))
    assert devices(program) == {"cpu"}
    program.save(tmp_path / "bags.saturant")
    for batch, longest in [(4, 5), (1, 5), (300, 40), (3, 0)]:
        for each in (program, st.load(tmp_path / "bags.saturant")):
            assert_pooled(each, module, keyed(batch, longest, weighted))


def test_a_call_may_have_lengths_or_offsets(torchrec, keyed):
    def forms(batch):
        both = keyed(batch)
        by_offsets = torchrec.KeyedJaggedTensor(KEYS, both.values(), offsets=both.offsets())
        return keyed(batch), by_offsets, both

    module = bags(torchrec)
    for example in forms(4):
        program = st.compile(module, (example,), target="reference")
        for features in forms(7):
            assert_pooled(program, module, features)


def test_wrong_features_are_refused(torchrec, keyed):
    program, good = st.compile(bags(torchrec), (keyed(4),)), keyed(4)
    negative = good.lengths().clone()
    negative[:2] += torch.tensor([-9, 9])
    for bad, message in [
        (keyed(4, keys=KEYS[::-1]), r"features must have the keys \['clicks'"),
        (keyed(4, weighted=True), "features must have no weights"),
        (good.values(), "must be a KeyedJaggedTensor"),
        (torchrec.KeyedJaggedTensor(KEYS, good.values() + 50, None, good.lengths()), "range"),
        (torchrec.KeyedJaggedTensor(KEYS, good.values()[1:], None, good.lengths()), "values"),
        (torchrec.KeyedJaggedTensor(KEYS, good.values(), None, negative), "is negative"),
    ]:
        with pytest.raises(st.InputError, match=message):
            program(bad)


def test_the_methods_of_a_keyed_tensor(torchrec, keyed):
    config = torchrec.EmbeddingConfig(50, 4, "goods", feature_names=["clicks"])
    collection, pooled = torchrec.EmbeddingCollection([config]), bags(torchrec)

    def features(x):
        groups = torchrec.KeyedTensor.regroup([pooled(x)], [["tags", "views"], ["clicks"]])
        history, moved = collection(x)["clicks"], x.permute([2, 0])
        parts = x["views"].values(), moved.values(), moved.lengths(), x.split([1, 2])[1].values()
        return groups, history.to_padded_dense(3), parts

    module = Function(features)
    module.collection, module.pooled = collection, pooled
    check(module, (keyed(4),), (keyed(9),))


def test_the_benchmark_agrees(torchrec):
    from benchmarks import dlrm
    from saturant.tools.bench.timing import Method

    with torch.no_grad():
        results = dlrm.contests(dlrm.Recommender(3, 100, 16), (1, 32), 1, Method(1, 0, 1, 0))
        assert max(error for *_, error in results) < dlrm.MAX_ERROR
