"""From files or a reply to a record, or to a recorded failure; and the calls to judges."""
