"""What any fit answers: forecasts, imputation, acquisition and explanation."""
