def every(read, field="items", **options):
    """All the pages of a paged read, joined."""
    found, cursor = [], None
    while True:
        page = read(cursor=cursor, **options)
        found += getattr(page, field)
        if (cursor := page.next_cursor) is None:
            return found
