"""The learning curve to expect of logistic regression on a data set."""

from saddlemix.forecasting.result import Forecast
from saddlemix.forecasting.run import forecast

__all__ = ["Forecast", "forecast"]
