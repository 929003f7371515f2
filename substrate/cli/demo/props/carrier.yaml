functions:
  parcels: parcels.py
  forecast: forecast.py
agents:
  customer: {allow: "forecast.*"}
