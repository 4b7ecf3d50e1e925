"""A row at another count, by a simpler rule than the one that is tested."""


def with_rows(workload, count):
    """The row with another leading length, also in the other shapes that it spells out."""
    row = workload.row
    operator = workload.problem.operator
    placed = workload.problem.space.axes
    lead = row["shape"]

    def resized(name, shape):
        if name in placed:
            axis = placed.get(operator.lead.name, (0,))[0]
            return [count if a == axis else n for a, n in zip(placed[name], shape, strict=True)]
        follows = name == operator.lead.name or (len(shape) == len(lead) and shape[0] == lead[0] != 1)
        return [count, *shape[1:]] if follows else shape

    changed = {"shape": [count, *lead[1:]]}
    if isinstance(row.get("other"), list):
        second = next(o for o in operator.inputs if o.spans == "all" and o != operator.lead)
        changed["other"] = resized(second.name, row["other"])
    if "operands" in row:
        changed["operands"] = {
            name: fields | {"shape": resized(name, fields["shape"])} if "shape" in (fields or ()) else fields
            for name, fields in row["operands"].items()
        }
    for operand in workload.problem.operands:
        if operand.is_table:  # Its entries do not follow the rows.
            fields = row.get("operands", {}).get(operand.name, {})
            shape = list(workload.problem.tensors[operand.name].shape)
            changed["operands"] = changed.get("operands", {}) | {operand.name: fields | {"shape": shape}}
    return {**row, **changed}
