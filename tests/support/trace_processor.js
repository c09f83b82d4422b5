// Runs the WebAssembly build of Perfetto's trace processor, from the UI bundle in the folder argv[2].
// Each line of standard input is {"load": PATH} or {"sql": TEXT}; each answer is one line of JSON.
'use strict';
const fs = require('fs'), path = require('path'), readline = require('readline'), vm = require('vm');
const folder = process.argv[2];
const [APPEND, FINISH, QUERY, RESET] = [1, 2, 3, 11];

function varint(n) {
  const bytes = [];
  for (; n > 127; n = Math.floor(n / 128)) bytes.push(n % 128 + 128);
  return Buffer.from([...bytes, n]);
}
const number = (field, n) => Buffer.concat([varint(field * 8), varint(n)]);
const nested = (field, bytes) => Buffer.concat([varint(field * 8 + 2), varint(bytes.length), bytes]);

function readVarint(bytes, cursor) {
  let value = 0n, shift = 0n, byte;
  do {
    byte = bytes[cursor.at++];
    value |= BigInt(byte & 127) << shift;
    shift += 7n;
  } while (byte & 128);
  return value;
}

function fields(bytes) {
  const found = {}, cursor = {at: 0};
  while (cursor.at < bytes.length) {
    const tag = Number(readVarint(bytes, cursor)), wire = tag & 7;
    const size = wire === 2 ? Number(readVarint(bytes, cursor)) : wire === 1 ? 8 : 4;
    const value = wire === 0 ? readVarint(bytes, cursor) : bytes.subarray(cursor.at, cursor.at += size);
    (found[tag >> 3] ||= []).push(value);
  }
  return found;
}

// The bundle expects a web worker. This one can only read the bundle's own folder.
class XMLHttpRequest {
  open(_method, url) { this.file = path.join(folder, path.basename(url)); }
  send() { this.status = 200; this.response = fs.readFileSync(this.file); }
}
const quiet = () => {};
const worker = {
  XMLHttpRequest, WorkerGlobalScope: class {}, importScripts: quiet, location: {href: 'file:///engine_bundle.js'},
  console: {log: quiet, warn: quiet, error: quiet, assert: quiet}, crypto: require('crypto').webcrypto,
  performance, TextDecoder, TextEncoder, setTimeout, clearTimeout, URL,
};
worker.self = worker;
vm.createContext(worker);
// Failing the 22-byte probe for 64-bit memory makes every version of node pick the 32-bit engine.
vm.runInContext(`WebAssembly.Module = new Proxy(WebAssembly.Module,
  {construct(Module, [bytes]) { if (bytes.byteLength === 22) throw Error(); return new Module(bytes); }})`, worker);
const bundle = fs.readdirSync(folder).find(name => /^engine_bundle.*\.js$/.test(name));
vm.runInContext(fs.readFileSync(path.join(folder, bundle), 'utf8'), worker);
const WorkerBytes = vm.runInContext('Uint8Array', worker);

let replies = [], calls = 0;
const port = {postMessage: bytes => replies.push(Buffer.from(bytes))};

function call(method, args = Buffer.alloc(0)) {
  replies = [];
  port.onmessage({data: new WorkerBytes(nested(1, Buffer.concat([number(1, calls++), number(2, method), args])))});
  const messages = (fields(Buffer.concat(replies))[1] || []).map(fields);
  messages.forEach(message => check(message[5]));
  return messages;
}

function check(error) {
  if (error?.[0].length) throw Error(String(error[0]));
}

function load(file) {
  call(RESET, nested(107, Buffer.alloc(0)));
  const data = fs.readFileSync(file), step = 8 << 20;
  for (let at = 0; at < data.length; at += step) {
    check(fields(call(APPEND, nested(101, data.subarray(at, at + step)))[0][201]?.[0] || [])[2]);
  }
  check(fields(call(FINISH)[0][212]?.[0] || [])[1]);
  return '[]';
}

// JSON.stringify would round 64-bit integers, and write 1.0 as 1.
const double = value => Number.isInteger(value) ? value.toExponential() : String(value);

function query(sql) {
  const rows = [];
  let width, row = [];
  for (const message of call(QUERY, nested(103, nested(1, Buffer.from(sql))))) {
    const result = fields(message[203][0]);
    check(result[2]);
    width ??= result[1]?.length;
    for (const batch of (result[3] || []).map(fields)) {
      const [types, integers, doubles, texts] = [1, 2, 3, 5].map(field => Buffer.concat(batch[field] || []));
      const strings = texts.toString().split('\0'), cursor = {at: 0};
      let nextDouble = 0, nextString = 0;
      for (const type of types) {
        if (type === 2) row.push(BigInt.asIntN(64, readVarint(integers, cursor)));
        else if (type === 3) row.push(double(doubles.readDoubleLE(8 * nextDouble++)));
        else row.push(type === 4 ? JSON.stringify(strings[nextString++]) : 'null');
        if (row.length === width) rows.push(`[${row.splice(0)}]`);
      }
    }
  }
  return `[${rows}]`;
}

setTimeout(() => {
  worker.onmessage({data: port});
  readline.createInterface({input: process.stdin}).on('line', line => {
    const request = JSON.parse(line);
    try {
      console.log(`{"rows": ${request.load ? load(request.load) : query(request.sql)}}`);
    } catch (error) {
      console.log(JSON.stringify({error: String(error.message).slice(0, 2000)}));
    }
  });
}, 0);
