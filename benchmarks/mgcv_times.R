# Prints the CPU seconds of mgcv's fit of the main model at k = 10, and of the search over k = 3 to 10.
suppressMessages(library(mgcv))
cells <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
w <- 1 / ave(cells$x, cells$donor, FUN = length)
times <- sapply(3:10, function(k) {
  sum(system.time(gam(y ~ s(x, k = k) + s(donor, bs = "re"), data = cells, weights = w, method = "REML", gamma = 1.5))[1:2])
})
cat(times[8], sum(times))
