-- Replies with the time, whether the request is admitted, and five numbers for each charge; or
-- with the time alone if a quota's period does not hold it.
local charges = {}
for i, key in ipairs(KEYS) do
  local at = 3 + (i - 1) * 8
  local c = {
    key = key, kind = ARGV[at + 1], blocks = ARGV[at + 2] == '1', packed = ARGV[at + 3],
    cost = tonumber(ARGV[at + 3]), limit = tonumber(ARGV[at + 4]), a = tonumber(ARGV[at + 5]),
    b = tonumber(ARGV[at + 6]), label = ARGV[at + 7], plan = ARGV[at + 8],
  }
  local is_dated = c.kind == 'quota' and operation ~= 'restore'
  if is_dated and (now < c.a * 1000000 or now >= c.b * 1000000) then return { now } end
  charges[i] = c
end

if operation ~= 'decide' and operation ~= 'peek' then
  for _, c in ipairs(charges) do meters[c.kind][operation](c) end
  return { now, 1 }
end

-- An error undoes no write, so every limit is checked before any is charged.
local admitted = operation == 'decide'
for _, c in ipairs(charges) do
  c.fits = meters[c.kind].check(c)
  admitted = admitted and (c.fits or not c.blocks)
end
local reply = { now, admitted and 1 or 0 }
for i, c in ipairs(charges) do
  local at = 2 + (i - 1) * 5
  reply[at + 1] = c.fits and 1 or 0
  reply[at + 2], reply[at + 3], reply[at + 4], reply[at + 5] = meters[c.kind].commit(c, admitted)
end
return reply
