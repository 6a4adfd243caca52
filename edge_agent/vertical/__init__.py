"""The parties of vertical learning: operators, middle servers and the cloud."""
