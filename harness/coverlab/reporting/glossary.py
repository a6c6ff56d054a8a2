"""What each word of a method means, as a paper's methods section would say it."""

REGRESSIONS = {
    "gaussian": "linear regression",
    "gaussian_log": "Gaussian regression with a log link",
    "logistic": "logistic regression",
    "probit": "probit regression",
    "cloglog": "binary regression with a complementary log-log link",
    "poisson": "Poisson regression with a log link",
    "gamma": "gamma regression with a log link",
    "inverse_gaussian": "inverse Gaussian regression with a log link",
    "negative_binomial": "negative binomial regression with a log link",
    "cox": "Cox proportional hazards regression",
    "exponential": "exponential proportional hazards regression",
    "weibull": "Weibull proportional hazards regression",
}
_SANDWICH = "sandwich standard error, with each squared score"
STANDARD_ERRORS = {
    "fisher": "model-based standard error, from the expected information",
    "observed": "model-based standard error, from the observed information",
    "sandwich": "sandwich standard error, with the observed information as its bread and no small-sample correction",
    "hc0": "HC0 sandwich standard error, with no small-sample correction",
    "hc1": f"HC1 {_SANDWICH} times n / (n - p)",
    "hc2": f"HC2 {_SANDWICH} over 1 - h",
    "hc3": f"HC3 {_SANDWICH} over (1 - h)^2",
    "hc4": f"HC4 {_SANDWICH} over (1 - h)^min(4, n h / p)",
    "hc4m": f"HC4m {_SANDWICH} over (1 - h)^(min(1, n h / p) + min(1.5, n h / p))",
    "hc5": f"HC5 {_SANDWICH} over (1 - h)^(min(n h / p, max(4, 0.7 n max(h) / p)) / 2)",
    "jackknife": "delete-one jackknife standard error, about the mean of the delete-one estimates",
    "cr0": "CR0 cluster-robust standard error, with no small-sample correction",
    "cr1": "CR1 cluster-robust standard error, with the variance times G / (G - 1) and (n - 1) / (n - p)",
    "cr2": "CR2 cluster-robust standard error, with Bell and McCaffrey's adjustment of each cluster's residuals",
    "cr3": "CR3 standard error, the delete-one-cluster jackknife about the estimate, with the factor (G - 1) / G",
    "hac": "kernel (HAC) standard error, with no prewhitening and no small-sample factor",
    "ewc": "equal-weighted cosine standard error",
}
SANDWICH_WITHOUT_A_LIKELIHOOD = (
    "sandwich standard error, from the estimate's influence function, with no small-sample correction"
)
KERNELS = {"bartlett": "Bartlett", "parzen": "Parzen", "qs": "quadratic spectral"}
DEGREES = {
    "bell_mccaffrey": "Bell and McCaffrey's",
    "welch": "Welch's",
    "satterthwaite": "Satterthwaite's",
}
"""Of freedom, for the references other than the normal and the plain t."""
SCHEMES = {
    "pairs": "resamples of the rows, with replacement",
    "cluster": "resamples of whole clusters, with replacement",
    "bayesian": "draws of the Bayesian bootstrap, with Dirichlet({concentration}) weights on the {units}",
    "block": "resamples of {blocks} blocks of {units}, of {mean}length {length}",
    "parametric": "parametric bootstrap samples from the maximum-likelihood fit",
    "residual": "resamples of the residuals, centred and scaled by sqrt(n / (n - p))",
    "wild": "wild bootstrap samples, with {weights} weights on the raw residuals",
    "wild_cluster": "wild cluster bootstrap samples, with one {weights} weight on each cluster's raw residuals",
}
INTERVALS = {
    "percentile": "Percentile interval",
    "basic": "Basic bootstrap interval",
    "normal": "Normal interval, with the draws' standard deviation and no bias correction,",
    "bc": "Bias-corrected percentile interval",
    "bca": "BCa interval, with the jackknife's acceleration,",
    "calibrated": "Percentile interval, calibrated by a double bootstrap with {inner} inner resamples,",
    "studentized": "Equal-tailed bootstrap-t interval",
    "symmetric": "Symmetric bootstrap-t interval",
    "inverted": "The hull of the values that a bootstrap-t test with the null imposed does not reject,",
}
TESTS = {
    "f": "F test",
    "wald": "Wald test",
    "lr": "Likelihood-ratio test",
    "score": "Score test, with the expected information,",
}
TAILS = {"upper": "the upper tail", "lower": "the lower tail", "both": "twice the smaller tail"}
CRITERIA = {
    "aic": "AIC, -2 loglik + 2 k",
    "aicc": "AICc, -2 loglik + 2 k + 2 k (k + 1) / (n - k - 1)",
    "bic": "BIC, -2 loglik + k log n",
    "hq": "Hannan-Quinn criterion, -2 loglik + 2 k log log n",
    "tic": "Takeuchi information criterion, -2 loglik + 2 tr(J inv(H))",
    "cp": "Mallows Cp, RSS / s^2 - n + 2 p, with s^2 from the largest candidate",
    "loocv": "leave-one-out cross-validation loss",
    "gcv": "generalised cross-validation, n RSS / (n - p)^2",
}
WHOLE_METHODS = {
    "akaike_weights": "The mixture of all the fitted candidates, with weights in proportion to exp(-AIC / 2).",
    "monte_carlo": "The mean of the integrand over the draws from p, with its standard error and a normal interval.",
    "control_variate": (
        "The mean of the integrand over the draws from p, less a multiple of the bounded control variate q / p - 1. "
        "The multiple is fixed before any draw, and is 0 where the control would not help. The interval is normal."
    ),
    "quadratic": "The approximation d' I d / 2, with the Fisher information at p. It uses no draws.",
}
SYMBOLS = {
    "n": "the number of rows that are used",
    "G": "the number of clusters",
    "p": "the number of coefficients",
    "h": "a row's leverage",
    "k": "the number of parameters with any dispersion",
}
