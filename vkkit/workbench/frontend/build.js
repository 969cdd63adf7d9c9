// Bundles src/ into the folder given, together with the licence of every package that went in.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";

const outdir = process.argv[2];
const { metafile } = await build({
  entryPoints: { workbench: "src/index.jsx" },
  outdir,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["es2022", "chrome110", "firefox121", "safari16"],
  jsx: "automatic",
  jsxImportSource: "preact",
  banner: { js: "// Built from ../frontend by `npm run build`. It holds other packages: see NOTICES.txt." },
  metafile: true,
});

const folders = Object.keys(metafile.inputs).flatMap(
  (file) => file.match(/^node_modules\/(?:@[^/]+\/)?[^/]+/) ?? [],
);
const notices = [...new Set(folders)].sort().map((folder) => {
  const { name, version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  return `===== ${name} ${version} =====\n\n${readFileSync(join(folder, "LICENSE"), "utf8").trim()}\n`;
});
writeFileSync(
  join(outdir, "NOTICES.txt"),
  ["workbench.js includes these packages.\n", ...notices].join("\n"),
);
