"""`lit-seq demo`, and the text that it trains on."""
