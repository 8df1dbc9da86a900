// Reads an AsyncAPI document from standard input, and prints its errors and its operations.
import { text } from "node:stream/consumers";
import { Parser } from "@asyncapi/parser";

const { document, diagnostics } = await new Parser().parse(await text(process.stdin));
const errors = diagnostics.filter((each) => each.severity === 0).map((each) => `${each.path}: ${each.message}`);
const operations = document?.operations().all() ?? [];
console.log(JSON.stringify({ errors, operations: operations.map((each) => each.id()) }));
