-- Ends `load_meters`, which returns a function that carries out any request.
local OPERATIONS = { nil, nil, nil, 'adjust', 'grant', 'reset', 'restore', 'hand_over', 'renew', 'release' }

-- The tables are used again for each request, since making one costs as much as a command.
local charges = {}

-- Returns whether every quota's period is the present one.
local function read_charges(requests, position, first_key, count)
  for i = 1, count do
    local c, blocks = charges[i] or {
      key = 0, kind = 0, meter = 0, blocks = 0, cost = 0, limit = 0, a = 0, b = 0, label = 0, plan = 0,
      numbers = 0, fits = 0, used = 0, extra = 0, at = 0, expires = 0, holds = 0, held = 0, dirty = 0,
    }
    c.kind, blocks, c.cost, c.limit, c.a, c.b, c.label, c.plan, c.numbers, position =
      unpack(LINE, requests, position)
    charges[i], c.key, c.meter, c.blocks = c, KEYS[first_key + i - 1], meters[c.kind], blocks == 1
    c.holds, c.held, c.dirty = false, 0, false
    if c.kind == QUOTA and c.b > 0 and (second < c.a or second >= c.b) then return false end
  end
  return true
end

return function(requests, position, first_key, count, operation, charged_at)
  if not read_charges(requests, position, first_key, count) then return STALE end
  if operation == LEASE then return DONE .. lease(charges[1]) end
  if operation > LEASE then
    for i = 1, count do charges[i].meter[OPERATIONS[operation]](charges[i], charged_at) end
    return DONE
  end

  -- An error undoes no write, so every limit is checked before any is charged.
  local admitted = operation == DECIDE
  for i = 1, count do
    local c = charges[i]
    c.fits = c.meter.check(c)
    admitted = admitted and (c.fits or not c.blocks)
  end
  local reply = admitted and DONE or pack('<Bd', 0, now)
  for i = 1, count do
    local c = charges[i]
    local limit, used, ready_at, reset_at = c.meter.commit(c, admitted)
    reply = reply .. pack(OUTCOME, c.fits and 1 or 0, limit, used, ready_at, reset_at, c.held)
  end
  return reply
end
