"""Where rows go. A warehouse commits rows with their ledger entries; it knows no source."""
