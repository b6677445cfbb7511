"""The catalogue: each problem is declared once, for checks to predict, logs to show and probes to confirm."""
