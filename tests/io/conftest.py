import pytest

from pmtl_bayes.data.schema import Schema
from pmtl_bayes.io.spec import read_spec
from pmtl_bayes.io.training import read_training

CLEAN = """\
id,age,sex,bmi,smoker,income,diabetes,health
007,34,female,22.5,None,52000,no,Good
008,51,male,31.25,daily,1200,yes,Fair
#2,47,female,,café,34500,no,Very good
010,62,male,28.0,None,,,Fair
011,29,female,24.1,daily,8000,no,Good
012,71,male,26.7,None,125000,yes,Fair
"""
SPEC = """\
id = "id"
[views]
body = ["age", "sex", "bmi"]
life = ["smoker", "income"]
[targets]
diabetes = "binary"
health = ["Fair", "Good", "Very good"]
"""


@pytest.fixture
def clean():
    return CLEAN


@pytest.fixture
def spec():
    return SPEC


@pytest.fixture
def save(tmp_path):
    def save(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


@pytest.fixture
def train(save, tmp_path):
    """Read CSV text, or a dict of paths, as training data."""

    def train(data=CLEAN, spec=SPEC):
        save(spec, "spec.toml")
        paths = data if isinstance(data, dict) else {None: save(data)}
        return read_training(paths, read_spec(tmp_path / "spec.toml", ["inference", "random_state"]))

    return train


@pytest.fixture
def learn(train):
    """The schema and the metadata that a fit would keep."""

    def learn(*args, **kwargs):
        read = train(*args, **kwargs)
        options = {name: value for name, value in read.options.items() if name != "random_state"}
        return Schema.learn(read.data.X, read.data.y, **options), read.metadata

    return learn
