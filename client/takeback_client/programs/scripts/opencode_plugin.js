// Tells Takeback of each of opencode's tool calls, in the words that other agents' command hooks use.
import { spawn } from "node:child_process";

// Resolves to what the hook has printed, and rejects with its complaint.
function hook(half, event) {
  return new Promise((resolve, reject) => {
    const child = spawn("/etc/takeback/hook", [half]);
    let printed = "";
    let complaint = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (printed += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (complaint += text));
    child.on("error", reject);
    child.on("close", (status) => (status === 0 ? resolve(printed) : reject(new Error(complaint.trim()))));
    child.stdin.on("error", () => {}); // A hook that stops reading says why with its status.
    child.stdin.end(JSON.stringify(event));
  });
}

export const Takeback = async ({ directory }) => {
  const open = new Map();
  // Reasons for reverts that came when there was no tool result to add them to.
  const untold = [];

  async function finish(event) {
    const printed = await hook("finish", event);
    if (printed.trim()) untold.push(JSON.parse(printed).reason);
  }

  function close(id) {
    const call = open.get(id);
    open.delete(id);
    return call;
  }

  return {
    "tool.execute.before": async ({ tool, callID }, { args }) => {
      const call = { tool_name: tool, tool_input: args, tool_use_id: callID, cwd: directory };
      await hook("begin", call);
      open.set(callID, call);
    },
    "tool.execute.after": async ({ callID }, result) => {
      const call = close(callID);
      if (!call) return;
      const error = result?.metadata?.exit ? `\nExit code ${result.metadata.exit}` : undefined;
      await finish({ ...call, tool_response: result?.output, error });
      if (!result || !untold.length) return;
      const text = untold.splice(0).join("\n");
      // A tool of an MCP server has a list of contents in place of an output.
      if (Array.isArray(result.content)) result.content.push({ type: "text", text });
      else result.output = `${result.output ?? ""}\n\n${text}`;
    },
    "experimental.chat.system.transform": async (_, { system }) => {
      system.push(...untold.splice(0));
    },
    // A call that fails has no hook after it.
    event: async ({ event }) => {
      const part = event.properties?.part;
      if (event.type === "message.part.updated" && part?.state?.status === "error" && open.has(part.callID)) {
        await finish({ ...close(part.callID), error: part.state.error });
      } else if (event.type === "session.idle" && !open.size) {
        await finish({});
      }
    },
  };
};
