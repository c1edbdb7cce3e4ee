"""A step is progress in training: what the count of optimiser updates says about printed values."""

import pytest

from raysearch._worker.reading import Unreadable


def play(run, *pieces):
    """A number is so many updates, and a text is printed."""
    run.train(0)
    for piece in pieces:
        run.train(piece) if isinstance(piece, int) else run.print(f"{piece}\n")
    return run.end()


def epochs(*pieces, values=(5, 6, 6)):
    return [p.format(v=v) if isinstance(p, str) else p for v in values for p in pieces]


BATCHES = [piece for i in range(1, 7) for piece in (1, f"[{i}/6] acc 0.{i}")]
PASS = [f"[{i}/6] acc {{v}}.{i}" for i in range(1, 7)]
READ = {
    "a validation before any update": ["acc 1", *epochs(9, "acc {v}")],
    "a value that is printed twice": epochs(9, "acc {v}", "acc {v}"),
    "a last value again, of the best model": [*epochs(9, "acc {v}"), "acc 7"],
    "full-batch training": epochs(1, "acc {v}"),
    "training batches beside a sparser series": epochs(*BATCHES, "epoch done, mean acc {v}"),
    "a pass and its summary": epochs(9, *PASS, "* acc {v}"),
    "accumulated batches": [p for u, v in enumerate((5, 6, 6)) for p in (1, *(f"iter {8 * u + i} acc {v + i}" for i in range(8)))],
    "a history that is printed at the end": [27, "epoch 1 acc 5", "epoch 2 acc 6", "epoch 3 acc 6"],
}  # fmt: skip


@pytest.mark.parametrize("name", READ)
def test_one_count_of_updates_has_one_report(trial, name):
    first = trial("acc")
    assert play(first, *READ[name]) == [5, 6, 6]
    assert play(trial("acc", source=first.reader.source), *READ[name]) == [5, 6, 6]


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        (epochs(9, "acc 1{v}", "acc {v}"), r"fits 2 series"),
        (epochs(9, *PASS), "for single batches"),
        (epochs(*BATCHES, *PASS), "for single batches"),
    ],
    ids=["two sets", "a pass with no summary", "training batches and a pass alike"],
)
def test_values_with_no_update_between_them_are_never_one_curve(trial, pieces, message):
    with pytest.raises(Unreadable, match=message):
        play(trial("acc"), *pieces)


def test_a_later_stage_is_not_dropped_because_its_values_are_stuck(trial):
    stages = [p for name in ("head", "all") for p in epochs(9, f"[{name}] epoch {{v}} acc 0", values=(1, 2))]  # fmt: skip
    with pytest.raises(Unreadable, match="fits 2 series"):
        play(trial("acc", 4), *stages)


def test_a_training_loss_every_few_batches_is_a_metric(trial):
    assert play(trial("loss"), *epochs(50, "train loss {v}")) == [5, 6, 6]


def test_a_report_waits_for_the_next_update_and_has_the_count_at_which_it_was_printed(trial):
    run = trial("acc")
    for piece in (3, "\r 33%|#| 1/1 [00:01<00:00, acc=5]", 3, "\r 0%| | 0/1 [00:00<?]\nEpoch 2\n"):
        run.train(piece) if isinstance(piece, int) else run.print(piece)
    run.end()
    assert [reading.at.update for reading in run.readings] == [3]

    first = trial("acc")
    play(first, *epochs(2, "acc {v}"))
    later = trial("acc", source=first.reader.source)
    later.train(2)
    assert later.print("acc 5\n") == []
    later.train(1)
    assert later.poll() == [5]


def state_of_a_bar(batch, batches, right):
    """Its count is typed over its middle, and another count is of right answers."""
    line = (
        f" [{'=' * batch}>{'.' * (30 - batch)}] Acc: {right / batch:.3f}% ({right}/{100 * batch})"
    )
    ending = "\n" if batch == batches else "\r"
    return line + "\b" * (len(line) - 12) + f" {batch}/{batches} {ending}"


@pytest.mark.parametrize("batches", [1, 4])
def test_a_count_of_right_answers_is_not_the_position_of_a_bar(trial, batches):
    source = None
    for scores in ([45, 45, 55], [0, 100, 0]):
        run = trial("Acc[2]", source=source)
        run.train(0)
        for epoch, score in enumerate(scores):
            run.print(f"\nEpoch: {epoch}\n")
            for batch in range(1, batches + 1):
                run.train(1)
                run.print(state_of_a_bar(batch, batches, score * batch // 2))
            for batch in range(1, batches + 1):
                right = score * batch if batch == batches else 90 * batch - 20 * batch**2
                run.print(state_of_a_bar(batch, batches, right))
        assert run.end() == scores
        source = run.reader.source
