// relay.cjs URL: passes each request on to the broker with $TOKEN added, and with Host and Origin as they came.
const http = require("node:http");

const { hostname, port } = new URL(process.argv[2]);
const relay = http.createServer((request, response) => {
  const headers = [...request.rawHeaders, "authorization", `Bearer ${process.env.TOKEN}`];
  const onward = http.request({ hostname, port, path: request.url, method: request.method, headers }, (answer) => {
    response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
    answer.pipe(response);
  });
  onward.on("error", () => response.destroy());
  response.on("close", () => response.writableFinished || onward.destroy());
  request.pipe(onward);
});
relay.listen(0, "127.0.0.1", () => console.log(`listening on 127.0.0.1:${relay.address().port}`));
