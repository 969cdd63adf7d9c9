PRAGMA user_version = 2;
CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE revisions (
  number INTEGER PRIMARY KEY, draft TEXT NOT NULL, result TEXT NOT NULL, protected INTEGER NOT NULL DEFAULT 1);
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO texts VALUES ('d1', 'the first revision'), ('d2', 'a text that was replaced');
INSERT INTO revisions VALUES (1, '{"texts": {"<source>": "d1"}, "settings": {"size:n": 7}}',
  '{"verdict": "pass", "time": 1798230000.0, "findings": [], "settings": "", "case": "n=7", "device": "a device",
    "max_abs": 0.0, "excess": 0.0, "median_us": 20.0, "spread_us": 2.0, "gb_per_s": 0.003, "statistics": {}}', 0);
INSERT INTO revisions VALUES (5, '{"texts": {"<source>": "d2"}, "settings": {}}',
  '{"verdict": "kept", "time": 1798230060.0, "findings": ["replaced from a cell"], "settings": "", "case": "",
    "device": "", "max_abs": null, "excess": null, "median_us": null, "spread_us": null, "gb_per_s": null,
    "statistics": {}}', 1);
INSERT INTO notes VALUES ('owner',
  '{"notebook": "/gone/first.ipynb", "cell": "a", "shader": "<source>", "title": "typed"}');
INSERT INTO notes VALUES ('pinned', '1');
INSERT INTO notes VALUES ('copies', '{"/gone/typed.comp": "d1"}');
INSERT INTO notes VALUES ('last_copy', '"/gone/typed.comp"');
INSERT INTO notes VALUES ('draft',
  '{"origin": "", "settings": {}, "edits": {"<source>": {"text": "typed last time", "saved": "", "conflict": false}}}');
