"""What a backtest found: figures, graphs and the web page."""
