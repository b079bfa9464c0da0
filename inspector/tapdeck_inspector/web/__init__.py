"""The web page. The proxy holds only its routes (`serving`), and a worker process renders views.

A request for a view goes from `serving` to `renderer`, across a pipe to `worker`, and on to `site`,
which picks a module in `pages` and fills in its template. `standalone` calls `site` directly.
"""
