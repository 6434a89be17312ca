"""Reading users' data: values, cells, covariates and donor tables."""
