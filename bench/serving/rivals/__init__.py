"""The calls into other libraries. Each is imported when it is called, so one that is missing costs only its entries."""
