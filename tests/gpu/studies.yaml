# Small studies that between them use every kernel that a GPU can be given. Sizes are odd, to leave some padding.

least squares:  # with columns that must be eliminated in some lanes
  n: 18
  cluster_size: 3
  data: {x: "normal(1000, 1)", z: "bernoulli(0.15)", y: "normal(x + z, 0.001)"}
  model: y ~ x + z
  targets: [x, exp(z)]
  truth: {x: 1, exp(z): 2.7}
  joint: true
  compare_to: hc5
  methods:
    - hc5
    - {se: hc2, reference: bell_mccaffrey}
    - {se: cr2, reference: bell_mccaffrey}
    - {posterior: gaussian, draws: 19}

regression bootstraps:
  n: 13
  data: {x: "normal(0, 1)", y: "poisson(exp(x))"}
  model: y ~ x
  targets: [x]
  truth: 1
  level: 0.8
  methods:
    - jackknife
    - {bootstrap: residual, resamples: 19}
    - {bootstrap: pairs, interval: [bca, normal], resamples: 19}
    - {bootstrap: wild, interval: studentized, resamples: 19}
    - {name: inverted, bootstrap: wild, impose_null: true, interval: inverted, resamples: 19}

statistics:  # more than two panels of rows
  n: 131
  data: {x: "gamma(2.5, 1) % 3", y: "normal(sin(x) + cos(x), 1) + gamma(2, 1) + exponential(1)"}
  targets: [mean(y), median(y), "cor(x, y)"]
  truth: {mean(y): 3, median(y): 3, "cor(x, y)": 0}
  level: 0.8
  methods:
    - {bootstrap: [pairs, bayesian], interval: bca, resamples: 19}

means:
  n: 9
  data: {y: "binomial(100, uniform(0, 1))"}
  targets: [mean(y)]
  truth: 50
  level: 0.8
  methods:
    - {bootstrap: pairs, resamples: 299}
    - {name: calibrated, bootstrap: pairs, interval: calibrated, resamples: 19, inner: 19}
    - {name: written, bootstrap: pairs, resamples: 19, lower: "quantile(draws, 0.1)", upper: "quantile(draws, 0.9)"}

proportion:
  n: 9
  data: {y: "bernoulli(0.8)"}
  targets: [mean(y)]
  level: 0.8
  methods: [{bootstrap: bayesian, prior: 0.5, resamples: 19}]

bands:
  n: 11
  data: {x: "linspace(0, 1)", y: "normal(x, 1)"}
  model: y ~ x
  curve: {x: [0.2, 0.5, 0.9]}
  compare_to: sup-t
  level: 0.8
  methods:
    - {name: sup-t, se: fisher, band: simultaneous, draws: 19}
    - {name: pairs, bootstrap: pairs, resamples: 19, band: simultaneous}

prediction:
  n: 7
  data: {x: "linspace(0, 1)", y: "normal(x, 1)"}
  model: y ~ x
  predict: {x: [0.5]}
  methods: [plug_in, fisher]

separation:  # lanes that fail beside lanes that do not
  n: 11
  data: {x: "normal(0, 1)", y: "bernoulli(expit(3 * x))"}
  model: y ~ x
  family: logistic
  targets: [x, exp(x)]
  truth: {x: 3, exp(x): 20}
  methods: [hc3, likelihood_ratio, {name: firth, penalty: firth, se: fisher}]

counts:  # a size that is at its boundary in some lanes
  n: 15
  data: {x: "normal(0, 1)", y: "poisson(exp(1 + 0.5 * x))"}
  model: y ~ x
  family: negative_binomial
  targets: [x, size]
  truth: {x: 0.5, size: 50}
  methods: [fisher]

several maxima:
  n: 9
  data: {x: "normal(0, 1)", y: "normal(exp(x), 0.5)", w: "1 + bernoulli(0.5)"}
  model: y ~ x
  family: gaussian_log
  subset: x > -2
  targets: [x]
  truth: 1
  methods: [fisher]

no events:
  n: 9
  data: {y: "bernoulli(0.8)"}
  model: y
  family: bernoulli
  methods: [fisher]

own family:
  n: 9
  data: {x: "normal(0, 1)", y: "normal(1 + x, 1)"}
  model: y ~ x
  family: {logpdf: -(y - mu)^2 / 2 - log(2 * pi) / 2, parameters: {mu: real}}
  targets: [x * Intercept]
  truth: 1
  methods: [jackknife, likelihood_ratio]

clusters:
  n: 30
  cluster_size: 5
  data: {z: "per_cluster(shuffle(cluster <= 3))", y: "z + per_cluster(normal(0, 1)) + normal(0, 1)"}
  targets: [z]
  truth: 1
  methods:
    - {name: mixed, model: y ~ z + (1 | cluster), se: fisher}
    - {name: mixed cr2, model: y ~ z + (1 | cluster), reml: false, se: cr2, reference: satterthwaite}
    - {name: gee, model: y ~ z, working: exchangeable, subset: y > -1, se: cr0}
    - {name: two-way, model: y ~ z, se: cr1, cluster: cluster + position}

survival:
  n: 13
  data: {x: "bernoulli(0.5)", t: "weibull(1.5, exp(x))", time: "min(ceil(4 * t), 9)", event: "time < 9"}
  model: Surv(time, event) ~ x
  family: cox
  targets: [x]
  truth: -1.5
  methods: [observed, sandwich]

series:
  n: 135
  data: {x: "normal(0, 1)", y: "0.5 * lag(y, start=0) + normal(0, 1)"}
  model: y ~ x
  subset: x > -1.5
  curve: {x: [0, 1]}
  truth: 0
  level: 0.8
  methods:
    - {name: near, se: hac, lags: 2, band: simultaneous, draws: 19}
    - {name: andrews, se: hac, kernel: qs}
    - {name: cosines, se: ewc, df: 4}
    - {name: blocks, bootstrap: block, length: 5, resamples: 19}

steps:
  n: 14
  data: {z: "normal(0, 1)", g: "row % 3", sd: "[1, 2, 3][g]", x: "z + normal(0, sd)", y: "x + normal(0, 1)"}
  steps:
    iv: {equations: [y - a - slope * x, z * (y - a - slope * x)], parameters: [a, slope]}
    side: z > 0
    centred: y - mean(y, by=side) + rank(x) + median(x, by=round(z))
  targets: [slope]
  truth: 1
  methods:
    - {name: equations, model: iv, se: sandwich}
    - {name: within, model: centred ~ x, estimate: x, se: hc0, earlier: known}
    - {name: weighted, model: y ~ x, weights: 1 / sd, estimate: x, se: hc0}

tests:
  n: 12
  cluster_size: 4
  data: {g: "row % 3", z: "row <= 5", x: "normal(0, 1)", y: "normal(x, 1)"}
  model: y ~ C(g) + x
  null_when: always
  methods:
    - {name: robust, test: wald, terms: C(g), se: hc3}
    - {name: score, test: score, terms: C(g)}
    - {name: permuted, test: F, terms: x, permute: x, resamples: 19}
    - {name: means, statistic: "mean(y, subset=z == 1) - mean(y, subset=z == 0)", permute: z, tails: both, resamples: 19}
    - {name: mixed, model: y ~ C(g) + (1 | cluster), test: F, terms: C(g)}

two groups:
  n: 9
  data: {z: "bernoulli(0.5)", y: "normal(0, 1)"}
  null_when: always
  methods: [{name: total, statistic: sum(y * z), permute: z, tails: upper, resamples: 19}]

after selection:
  n: 10
  data: {x1..x2: "normal(0, 1)", y: "normal(x1, 1)"}
  model: y ~ x1 + x2
  targets: [Intercept]
  candidates: {nested: y ~ x1 + x2}
  methods: [{select: aic}]

subsets:  # too nearly collinear for a sweep, so they are fitted one by one
  study: selection
  n: 10
  data: {x1: "normal(0, 1)", x2: "normal(x1, 0.001)", y: "normal(x1, 1)"}
  candidates: {subsets: y ~ x1 + x2}
  criteria: [aic, cp, {cv: 3}]

risk:
  study: selection
  n: 10
  data: {x: "linspace(0, 1)", y: "normal(x, 1)"}
  candidates: {nested: y ~ x}
  criteria: [bic, loocv]
  risk: true

divergence:
  study: divergence
  n: 37
  p: gamma(4, 1)
  q: normal(4, 2)
  methods: [monte_carlo, control_variate]

discrete divergence:
  study: divergence
  n: 5
  p: [0.2, 0.3, 0.5]
  q: [0.3, 0.3, 0.4]
  methods: [monte_carlo]
