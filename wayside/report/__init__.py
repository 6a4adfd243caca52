"""What a simulation leaves behind: report.json, report.html and the forecasts."""
