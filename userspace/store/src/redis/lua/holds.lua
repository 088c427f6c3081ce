-- Leases, as Redis sees them. A hold is the part of a lease that its node has not reported as
-- spent. It counts against the limit in full, and time gives none of it back, so the node may spend
-- it at any instant until the lease ends. Holds are packed after their meter's state.
--
-- A node reports running totals, so a report that is repeated changes nothing.
local read_holds, packed_holds, count_holds, lease
do
  -- How long a lapsed hold waits for its node to say what it really spent.
  local REMEMBERED = 3600000000

  function read_holds(c, stored, at)
    c.holds = {}
    while at <= #stored do
      local hold = {}
      hold.id, hold.granted, hold.spent, hold.ends, hold.lapsed, at = unpack('<ddddd', stored, at)
      c.holds[#c.holds + 1] = hold
    end
  end

  function packed_holds(c)
    local packed = {}
    for i, hold in ipairs(c.holds) do
      packed[i] = pack('<ddddd', hold.id, hold.granted, hold.spent, hold.ends, hold.lapsed)
    end
    return table.concat(packed)
  end

  -- Adds up the holds that end after `since`. One whose node has gone quiet is taken as spent.
  function count_holds(c, since)
    for i = #c.holds, 1, -1 do
      local hold = c.holds[i]
      if hold.lapsed == 0 and hold.ends + REPORT_WITHIN <= now then
        c.meter.spend(c, hold.granted - hold.spent, hold.ends - 1)
        hold.lapsed, c.dirty = now, true
      end
      -- A bucket starts to drain what lapsed, and to give that back as well would create units.
      if hold.lapsed > 0 and (c.kind <= LEAKY or hold.lapsed + REMEMBERED <= now) then
        table.remove(c.holds, i)
        c.dirty = true
      elseif hold.lapsed == 0 and hold.ends > since then
        c.held = c.held + hold.granted - hold.spent
      end
    end
  end

  -- All holds together get a quarter of what is left, and one node half of what the others leave.
  local function extend(c, hold, least, wanted, life)
    local starts, ends = c.meter.span(c)
    if hold.lapsed > 0 or hold.ends <= starts then return false end
    local own = hold.granted - hold.spent
    local room = floor(c.meter.room(c) / 4) - (c.held - own)
    local balance = max(own, min(wanted, floor(room / 2)))
    if balance < least or balance > room then return false end
    hold.granted, hold.ends = hold.spent + balance, max(hold.ends, min(now + life, ends))
    return true
  end

  -- Opens, renews or, if nothing is wanted, closes a lease. The reply has the lease's end in place
  -- of ready_at, and the total granted in place of what is held.
  function lease(c)
    local id, is_new, spent, least, wanted, life = unpack('<dddddd', c.numbers)
    c.meter.check(c)
    c.holds = c.holds or {}
    local hold, index
    for i, other in ipairs(c.holds) do
      if other.id == id then hold, index = other, i end
    end

    if hold and hold.lapsed == 0 and spent > hold.spent then
      c.meter.spend(c, spent - hold.spent, hold.ends - 1)
      c.held, hold.spent = c.held - (spent - hold.spent), spent
    elseif hold and hold.lapsed > 0 and wanted == 0 then
      c.meter.spend(c, spent - hold.granted, hold.ends - 1)
    elseif not hold and is_new == 1 then
      hold = { id = id, granted = 0, spent = 0, ends = now + 1, lapsed = 0 }
    end

    local granted = hold and wanted > 0 and extend(c, hold, least, wanted, life)
    if granted and not index then c.holds[#c.holds + 1] = hold end
    if index and wanted == 0 then table.remove(c.holds, index) end
    c.fits, c.dirty = true, c.dirty or granted or index
    local limit, used, _, reset_at = c.meter.commit(c, false)
    if not granted then return pack('<Bddddd', 0, limit, used, 0, reset_at, 0) end
    return pack('<Bddddd', 1, limit, used, hold.ends, reset_at, hold.granted)
  end
end

