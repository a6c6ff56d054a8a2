"""Studies that are large in one direction each, as functions of that size."""

SMALL = {"replicates": 16, "n": 50, "model": "y ~ x", "methods": ["fisher"]}
LINE = {"x": "normal(0, 1)", "y": "normal(1 + 0.5 * x, 1)"}


def omitted_variables(count):
    mean = " + ".join(f"{1 / k:.3g} * x{k}" for k in range(1, count + 1))
    return SMALL | {"data": {f"x1..x{count}": "normal(0, 1)", "y": f"normal({mean}, 1)"}, "model": "y ~ x1"}


def terms_of_an_expression(count):
    mean = " + ".join(f"{1 / k:.3g} * tanh({k} * x)" for k in range(1, count + 1))
    return SMALL | {"data": {"x": "normal(0, 1)", "y": f"normal({mean}, 1)"}}


def mixture_components(count):
    components = ", ".join(f"normal({k}, 1)" for k in range(count))
    return SMALL | {"data": {"x": "normal(0, 1)", "y": f"x + mixture({[1 / count] * count}, [{components}])"}}


def covariates(count):
    data = {f"x1..x{count}": "normal(0, 1)", "y": "normal(x1, 1)"}
    model = "y ~ " + " + ".join(f"x{k}" for k in range(1, count + 1))
    return SMALL | {"n": 3 * count, "data": data, "model": model, "targets": ["x1"], "methods": ["fisher", "hc3"]}


def correlated_variables(count):
    return SMALL | {"data": {f"x1..x{count}": "mvnormal(0, ar1(0.5))", "y": "normal(x2, 1)"}, "model": "y ~ x1"}


def cluster_dummies(count):
    data = {"x": "normal(0, 1)", "y": "normal(x, 1) + per_cluster(normal(0, 1))"}
    analysis = {"model": "y ~ x + C(cluster)", "targets": ["x"], "methods": ["fisher", "cr1"]}
    return SMALL | analysis | {"n": 5 * count, "cluster_size": 5, "data": data}


def levels_of_a_factor(count):
    data = {"g": f"categorical({[1 / count] * count})"} | LINE
    return SMALL | {"n": 30 * count, "data": data, "model": "y ~ x + C(g)", "targets": ["x"]}


def function_targets(count):
    """Each has a shape of its own, taken from the digits of its number."""
    functions = ("tanh", "expit", "pnorm", "sin", "cos")
    targets = []
    for number in range(count):
        target = "x"
        for place in range(5):
            target = f"{functions[number // 5**place % 5]}({target})"
        targets.append(target)
    return SMALL | {"data": LINE, "targets": targets}


def statistics(count):
    targets = [f"mean(x > {k / count})" for k in range(count)]
    return {"replicates": 16, "n": 50, "data": LINE, "targets": targets, "methods": ["hc0"]}


def curve_points(count):
    data = {"x": "normal(0, 1)", "y": "poisson(exp(0.5 * x))"}
    return SMALL | {"data": data, "family": "poisson", "curve": {"x": {"from": 0, "to": 2, "points": count}}}


def scenarios(count):
    data = {"x": "normal(0, 1)", "y": "normal(slope * x, 1)"}
    return SMALL | {"data": data, "grid": {"slope": {"from": 0.1, "to": 0.9, "points": count}}, "keep": "none"}
