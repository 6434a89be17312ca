# Writes cells.csv and expected.csv: mgcv's fit of the main model with covariates. Run it in this folder.
suppressMessages(library(mgcv))
set.seed(1)
n <- 400
cells <- data.frame(donor = factor(sample(8, n, TRUE)), batch = factor(sample(c("a", "b", "c"), n, TRUE)))
cells$depth <- round(rnorm(n, 8, 0.5), 4)
cells$x <- round(rgamma(n, 4, 2) + 0.5 * (cells$depth - 8), 4)
effects <- 0.4 * cells$depth + c(0, 0.3, -0.2)[cells$batch] + rnorm(8, 0, 0.3)[cells$donor]
cells$y <- round(2 * plogis(2 * (cells$x - 2)) + effects + rnorm(n, 0, 0.3), 4)
w <- 1 / ave(cells$x, cells$donor, FUN = length)

fit <- gam(y ~ s(x, k = 8) + depth + batch + s(donor, bs = "re"), data = cells, weights = w, method = "REML", gamma = 1.5)
terms <- predict(fit, type = "terms")
covariates <- terms[, "depth"] + terms[, "batch"]
cells$fitted <- coef(fit)[[1]] + terms[, "s(x)"] + mean(covariates)
cells$adjusted <- cells$y - covariates + mean(covariates)
write.csv(cells, "cells.csv", row.names = FALSE)
expected <- c(coef(fit)[c("depth", "batchb", "batchc")], edf = sum(fit$edf))
write.csv(data.frame(name = names(expected), value = expected), "expected.csv", row.names = FALSE)
