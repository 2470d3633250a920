"""What is known before any source is read: profiles, cards, torch pairs, pins and the record's format."""
