"""A series' times: reading and writing them (`column`), and the set of those that can occur (`calendars`)."""
