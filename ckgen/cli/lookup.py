"""`ckgen list` and `ckgen explain`. Neither needs a GPU or a compiler."""

from ckgen.backends import found_gpu
from ckgen.cli import options as o
from ckgen.cli.output import print_json, print_table, record
from ckgen.kernels.instances import Instance


def list_instances(
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: o.TargetFlag = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    as_json: o.JsonFlag = False,
) -> None:
    """List instances. --json has every parameter."""
    from ckgen.builder.manifest import Build

    targets = [target]
    if build and target is None:  # a build that has no default target here is listed whole
        built = Build.open(build).targets
        gpu = found_gpu()
        if built and (gpu[1].target if gpu else "cpu-wave64") not in built:
            targets = [*built]
    opened = (o.open_registry(build, instances, name, op, instance) for name in targets)
    listed = [each for registry, source in opened for each in source.listed(registry)]
    chosen = o.matching(listed, op, instance)
    if as_json:
        print_json(map(record, chosen))
    else:
        rows = ((i.name, i.op, i.kernel, next(iter(i.dtypes.values())), i.target) for i in chosen)
        print_table(("name", "op", "kernel", "dtype", "target"), rows)


def explain(
    words: o.RowWords = None,
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: o.TargetFlag = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    tuning: o.TuningFlag = None,
    batch_invariant: o.BatchInvariantFlag = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Show which instance wins a problem and why, and why each other is refused."""
    from ckgen.catalog.workload_rows import problem_of

    registry, _ = o.open_registry(
        build, instances, target, instance=instance, tuning=tuning, batch_invariant=batch_invariant
    )
    problem = registry.prepare(problem_of(o.row_from(words, op)))
    able = registry.supported(problem)
    # The ranked first; those of other types are worth a line only where nothing is nearer, or on request.
    known = [*able, *registry.candidates(problem)]
    if not known or instance is not None or as_json:
        known += registry.instances(problem.op)
    if not known:
        raise registry.refusal(problem)
    shown = o.matching(dict.fromkeys(known), op, instance)
    winner, why = (able[0], registry.why(problem)) if able else (None, None)

    def refusal(candidate: Instance) -> str | None:
        return None if candidate in able else candidate.why_not(problem)

    if as_json:
        print_json(
            record(i, status="ok" if i in able else "refused", reason=refusal(i), selected=i == winner)
            | ({"why": why} if i == winner else {})
            for i in shown
        )
    else:
        print(problem)
        if winner:
            print(f"winner   {winner.name}: {why}")
        tasks = registry.tasks(problem)[0] if winner else []
        for place, task in enumerate(tasks if len(tasks) > 1 else (), 1):
            print(f"part {place:<3} {task.instance.name}")
        for other in (candidate for candidate in shown if candidate != winner):
            print(f"ok       {other.name}" if other in able else f"refused  {refusal(other)}")
    if not winner:
        raise registry.refusal(problem)
