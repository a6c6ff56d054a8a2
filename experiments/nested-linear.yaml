# Three nested linear regressions: energy use on temperature, humidity and wind.
name: nested-linear
description: Wind has no effect and humidity a small one. How often does each criterion find that, and at what cost?
study: selection
seed: 1
replicates: 20000
grid:
  n: [20, 50, 100, 300]
data:
  temperature: normal(20, 5)
  humidity: uniform(30, 80)
  wind: gamma(4, 1)
  energy: normal(50 + 2 * temperature + 0.1 * humidity, 5)
candidates: {nested: energy ~ temperature + humidity + wind}
true_model: energy ~ temperature + humidity
criteria: [aic, aicc, bic, loocv]
risk: true
