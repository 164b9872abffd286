"""Work whose rows are independent, as one kernel that takes each row from start to end."""
