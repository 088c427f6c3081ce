-- Leases, as Redis sees them. A hold is the part of a lease that its node has not reported as
-- spent. It counts against the limit in full, and time gives none of it back, so the node may spend
-- it at any instant until the lease ends. A node reports running totals, so a report that is
-- repeated changes nothing.
--
-- After a meter's state come the units that are held, the time when the first hold ends, and the
-- holds: id, granted, spent, ends, lapsed. Until that time nobody has to read them all.
local read_holds, packed_holds, count_holds, lease
do
  local HOLD, HOLD_BYTES = '<ddddd', 40
  -- How long a lapsed hold waits for its node to say what it really spent.
  local REMEMBERED = 3600000000

  function read_holds(c, stored, at)
    c.all_held, c.due, at = unpack('<dd', stored, at)
    c.holds = string.sub(stored, at)
  end

  function packed_holds(c)
    return c.holds ~= '' and pack('<dd', c.all_held, c.due) .. c.holds or ''
  end

  -- Adds up the holds that end after `since`. One whose node has gone quiet is taken as spent.
  function count_holds(c, since)
    c.held = c.all_held
    if now < c.due then return end
    local kept = {}
    c.held, c.all_held, c.due, c.dirty = 0, 0, math.huge, true
    for at = 1, #c.holds, HOLD_BYTES do
      local id, granted, spent, ends, lapsed = unpack(HOLD, c.holds, at)
      if lapsed == 0 and ends + REPORT_WITHIN <= now then
        c.meter.spend(c, granted - spent, ends - 1)
        lapsed = now
      end
      if lapsed == 0 then
        c.all_held = c.all_held + granted - spent
        if ends > since then c.held = c.held + granted - spent end
      end
      -- A bucket starts to drain what lapsed, and to give that back as well would create units.
      if lapsed == 0 or c.kind > LEAKY and now < lapsed + REMEMBERED then
        kept[#kept + 1] = pack(HOLD, id, granted, spent, ends, lapsed)
        c.due = min(c.due, lapsed == 0 and ends or lapsed + REMEMBERED)
      end
    end
    c.holds = table.concat(kept)
  end

  -- Takes the hold with this id off the list, and returns its granted, spent, ends and lapsed.
  local function take(c, id)
    local at, packed_id = 0, pack('<d', id)
    repeat at = string.find(c.holds, packed_id, at + 1, true) until not at or at % HOLD_BYTES == 1
    if not at then return end
    local _, granted, spent, ends, lapsed = unpack(HOLD, c.holds, at)
    c.holds, c.dirty = string.sub(c.holds, 1, at - 1) .. string.sub(c.holds, at + HOLD_BYTES), true
    if lapsed == 0 then c.all_held, c.held = c.all_held - granted + spent, c.held - granted + spent end
    return granted, spent, ends, lapsed
  end

  local function put(c, id, granted, spent, ends, lapsed)
    c.holds, c.dirty = c.holds .. pack(HOLD, id, granted, spent, ends, lapsed), true
    if lapsed == 0 then c.all_held, c.due = c.all_held + granted - spent, min(c.due, ends) end
  end

  -- All holds together get a quarter of what is left, and one node half of what the others leave.
  local function new_balance(c, balance, least, wanted)
    local room = floor(c.meter.room(c) / 4) - c.held
    balance = max(balance, min(wanted, floor(room / 2)))
    return least <= balance and balance <= room and balance
  end

  -- Opens, renews or, if nothing is wanted, closes a lease. The reply has the lease's end in place
  -- of ready_at, and the total granted in place of what is held.
  function lease(c)
    local id, is_new, reported, least, wanted, life = unpack('<dddddd', c.numbers)
    c.meter.check(c)
    if not c.holds then c.holds, c.all_held, c.due = '', 0, math.huge end
    local granted, spent, ends, lapsed = take(c, id)
    if lapsed == 0 and reported > spent then
      c.meter.spend(c, reported - spent, ends - 1)
      spent = reported
    elseif lapsed and lapsed > 0 and wanted == 0 then
      c.meter.spend(c, reported - granted, ends - 1)
    elseif not lapsed and is_new == 1 then
      granted, spent, ends, lapsed = 0, 0, now + 1, 0
    end

    local balance
    if wanted > 0 and lapsed == 0 then
      -- A lease never reaches into another window.
      local span_starts, span_ends = c.meter.span(c)
      balance = ends > span_starts and new_balance(c, granted - spent, least, wanted)
      if balance then granted, ends = spent + balance, max(ends, min(now + life, span_ends)) end
    end
    if wanted > 0 and granted and granted > 0 then put(c, id, granted, spent, ends, lapsed) end

    c.fits = true
    local limit, used, _, reset_at = c.meter.commit(c, false)
    if not balance then return pack(OUTCOME, 0, limit, used, 0, reset_at, 0) end
    return pack(OUTCOME, 1, limit, used, ends, reset_at, granted)
  end
end

