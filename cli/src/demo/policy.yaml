version: 1
catalog: {type: sqlite, path: lake/catalog.db}
state: state

rules:
  - name: housekeeping
    tables: ["analytics.*", "finance.*"]
    snapshots: {older_than: 5d, keep_last: 3}
    orphans: {older_than: 3d}

  - name: clickstream
    paths: [lake/clicks]
    snapshots: {older_than: 7d}
    orphans: {older_than: 3d}
    retention: {column: day, delete_after: 30d}

  - name: landing
    paths: [lake/landing]
    retention: {layout: "%Y/%m/%d", delete_after: 3d}

holds:
  - {name: case-1042, tables: [finance.payments]}
