PRAGMA user_version = 1;
CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE revisions (number INTEGER PRIMARY KEY, draft TEXT NOT NULL, result TEXT NOT NULL);
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO texts VALUES ('d1', 'the first revision');
INSERT INTO revisions VALUES (1, '{"texts": {"<source>": "d1"}, "settings": {"size:n": 7}}',
  '{"verdict": "pass", "time": 1798230000.0, "findings": [], "settings": "", "case": "n=7", "device": "a device",
    "max_abs": 0.0, "excess": 0.0, "median_us": 20.0, "spread_us": 2.0, "gb_per_s": 0.003, "statistics": {}}');
INSERT INTO notes VALUES ('pinned', '1');
INSERT INTO notes VALUES ('draft',
  '{"origin": "", "settings": {}, "edits": {"<source>": {"text": "typed last time", "saved": "", "conflict": false}}}');
