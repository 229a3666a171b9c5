import ast
import json
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.generate import generate
from tests.simulation.model.judge import judge
from tests.simulation.report import timeline
from tests.simulation.world import play

HERE = Path(__file__).parent
KEPT = sorted(HERE.glob("histories/*.json"))
SEEDS = range(60)


def complaints_about(history, transitions=None):
    return judge(history, play(history, transitions))


def test_seeded_histories_keep_every_promise():
    transitions = Counter()
    assert {seed: found for seed in SEEDS if (found := complaints_about(generate(seed), transitions))} == {}


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
def test_a_history_that_once_failed(path):
    assert complaints_about(json.loads(path.read_text())) == {}


def test_a_history_replays_exactly():
    for seed in range(5):
        assert timeline(play(generate(seed))) == timeline(play(json.loads(json.dumps(generate(seed)))))


def test_the_model_imports_nothing_from_tickwheel():
    for path in (*HERE.glob("model/*.py"), HERE / "facts.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]:
                    is_own = name.startswith(("tests.simulation.model", "tests.simulation.facts"))
                    assert is_own or not name.startswith(("tickwheel", "tests")), (path.name, name)
