import json
from subprocess import TimeoutExpired

from ckgen.timing.peers import warming


class SlowChild:
    """It takes one task in each wait, and every wait runs out."""

    def __init__(self, queue):
        self.tasks = warming._taken(queue)
        self.done = []

    def poll(self):
        return None

    def wait(self, timeout):
        self.done.append(next(self.tasks, None))
        raise TimeoutExpired("child", timeout)


def fill(queue, count):
    for index in range(count):
        (queue / f"{index}.json").write_text(json.dumps(index))


def test_the_wait_lasts_while_tasks_are_taken_and_no_longer(tmp_path):
    fill(tmp_path, 204)
    child = SlowChild(tmp_path)
    warming._wait([child], tmp_path)
    assert child.done.pop() is None and sorted(child.done) == list(range(204))


def test_each_task_goes_to_one_child(tmp_path):
    fill(tmp_path, 6)
    pairs = zip(warming._taken(tmp_path), warming._taken(tmp_path), strict=True)
    assert sorted(task for pair in pairs for task in pair) == list(range(6))
