-- Opens main.gpu.hcl with the settings of the manual, works in it as a user would, and prints what
-- the server said as JSON.
dofile("settings.lua")
vim.cmd.edit("main.gpu.hcl")
local buffer = vim.api.nvim_get_current_buf()
local seen = {}

local function problems()
  return vim.tbl_map(function(found)
    return (found.lnum + 1) .. ": " .. found.message
  end, vim.diagnostic.get(buffer))
end

local function wait_for_problems(count)
  assert(vim.wait(60000, function() return #problems() == count end, 20), vim.inspect(problems()))
  return problems()
end

-- Asks about the place just after the first occurrence of `text`.
local function ask(method, text)
  for row, line in ipairs(vim.api.nvim_buf_get_lines(buffer, 0, -1, true)) do
    local _, last = line:find(text, 1, true)
    if last then
      local position = { line = row - 1, character = vim.str_utfindex(line, "utf-16", last) }
      local parameters = { textDocument = { uri = vim.uri_from_bufnr(buffer) }, position = position }
      local _, reply = next(vim.lsp.buf_request_sync(buffer, "textDocument/" .. method, parameters, 60000))
      return reply.result or vim.NIL
    end
  end
  error("there is no " .. text)
end

local function complete(text)
  return vim.tbl_map(function(item) return item.label end, ask("completion", text))
end

local function replace(old, new)
  local text = table.concat(vim.api.nvim_buf_get_lines(buffer, 0, -1, true), "\n")
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, vim.split(text:gsub(vim.pesc(old), new), "\n"))
end

seen.broken = wait_for_problems(2)
seen.blocks = complete("outp")
seen.types = complete('resource "gpu')
seen.arguments = complete("acceler")
seen.accelerators = complete('accelerator = "H')
seen.regions = complete('regions = ["us-')
seen.variables = complete("gpus = var.")
seen.attributes = complete("gpu_pool.train.")
seen.argument_hover = ask("hover", "acceler").contents.value
seen.definition = ask("definition", "gpus = var.si")

replace("gpus = var.size +", "gpus = var.size")
replace("fabrik", "fabric")
wait_for_problems(0)
seen.pool_hover = ask("hover", '"é😀", gpu_pool.tr').contents.value
vim.lsp.buf.format({ timeout_ms = 60000 })
seen.formatted = vim.api.nvim_buf_get_lines(buffer, 0, -1, true)
io.stdout:write(vim.json.encode(seen))
