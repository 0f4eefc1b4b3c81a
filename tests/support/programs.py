"""Measures of a traced program."""


def operations(jaxpr):
    """How many numbers a program makes. A write in place makes only those that it writes."""
    count = 0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        inner = [params["jaxprs"].solve] if name == "custom_linear_solve" else params.values()
        inner = [getattr(x, "jaxpr", x) for x in inner]
        inner = [x for x in inner if hasattr(x, "eqns")]
        if name == "dynamic_update_slice" or name.startswith("scatter"):
            count += sum(x.aval.size for x in equation.invars[1:])
        elif inner:
            count += params.get("length", 1) * sum(map(operations, inner))
        else:
            count += sum(x.aval.size for x in equation.outvars)
    return count
