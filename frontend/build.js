// Bundles the console into the Python package. The Hatch hook in hatch_build.py runs it.
import { copyFile, readFile, readdir, rm, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const outdir = "../src/tickwheel/web/console/static";

await rm(outdir, { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: ["src/console.js"],
  outdir,
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  metafile: true,
  logOverride: { "direct-eval": "silent" }, // htmx has one, which we switch off and the policy forbids
});
await copyFile("src/icon.svg", `${outdir}/icon.svg`);

const folders = new Set(Object.keys(metafile.inputs).flatMap((path) => path.match(/node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []));
const licences = [];
for (const folder of [...folders].sort()) {
  const name = (await readdir(folder)).find((each) => /^licen[cs]e/i.test(each));
  licences.push(`${folder.replace("node_modules/", "")}\n\n${await readFile(`${folder}/${name}`, "utf8")}`);
}
await writeFile(`${outdir}/licences.txt`, licences.join("\n\n"));
